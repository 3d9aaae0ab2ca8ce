"""Sort what the result files hold into cells, and note what is wrong with each."""
