"""Each format becomes a Table: named columns, and splits that any worker can turn into validated blocks."""
