"""The `attendant` command. Each subcommand loads its libraries only when it runs."""
