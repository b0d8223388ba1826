"""MOA and River, run on the same rows as Streamfold."""
