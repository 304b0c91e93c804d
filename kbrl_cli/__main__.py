"""`python -m kbrl_cli` is the `kbrl` command."""

from kbrl_cli.commands.app import main

if __name__ == "__main__":
    main()
