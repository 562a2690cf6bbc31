"""From columns as users give them to the numbers that are searched.

encoder.py      what a fit learns about the features; the other folders start here
roles.py        what each column is: a number, a date, a category, or nothing of use
matching.py     which of a table's columns is which feature
schema.py       a table as a matrix of values, and columns of words
cells.py        text as numbers and dates
categories.py   words as codes
scaling.py, weights.py, projection.py   the factor of each value, and principal components
fields.py       targets and attributes as tags
filters.py      conditions as ranges of tags
buffers.py      arrays that grow, in memory or on disk
"""
