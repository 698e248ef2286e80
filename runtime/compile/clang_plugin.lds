{ global: kiln_clang_compile; local: *; };
