"""The No-U-Turn sampler as a Kiln graph, for any log-density that can be traced."""
