"""From a function's code to code that calls Kiln wherever a traced value could not act alone."""
