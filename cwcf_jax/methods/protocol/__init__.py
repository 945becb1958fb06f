"""`protocol`: a flowchart that is the policy. docs/clinical.md explains it."""
