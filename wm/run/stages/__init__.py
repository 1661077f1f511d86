"""Each step of the method as a stage: `(job, folder) -> outputs, summary`."""
