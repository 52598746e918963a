"""Makes `python -m distrl` run the `distrl` command."""

from distrl.bin.main import main

if __name__ == "__main__":
    main()
