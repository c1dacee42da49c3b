"""What a rule is: models, reading documents, compiling to limits. No I/O."""
