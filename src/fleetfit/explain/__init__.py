"""What a fitted model does with the user's columns, and whether new rows are like the old."""
