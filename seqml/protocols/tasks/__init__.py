"""`protocol: tasks`: meta-train an initialisation, then learn long task sequences from it by plain SGD."""
