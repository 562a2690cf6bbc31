"""The files that the command line reads and writes.

Reading:

    sources.py     the files that a command names, and their formats
    delimited.py   CSV and TSV
    formats.py     JSON Lines, Parquet, Excel and .npy
    header.py      where the header of a text file or a sheet is
    blocks.py      what every format is read into
    spelling.py    numbers and dates as people write them
    columns.py     a block's columns as what a model takes

Training and scoring:

    profile.py     what each column of some training files holds
    training.py    files as batches of training rows
    scoring.py     files through a model, into an output file
    results.py     that file's columns
    journal.py     its finished parts, so that a job can be resumed
    output.py      the output formats
"""
