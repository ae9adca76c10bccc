"""`python -m relfit`."""

from relfit.cli import main

if __name__ == "__main__":
    main()
