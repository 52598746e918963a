"""`python -m distrl`."""

from distrl.bin.main import main

if __name__ == "__main__":
    main()
