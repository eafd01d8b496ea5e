"""Binary decision diagrams on OxiDD: manager, integer arithmetic, term encoding and variable ordering."""
