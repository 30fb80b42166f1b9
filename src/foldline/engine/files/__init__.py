"""Files and batches: masked and screened on upload, and restored on download."""
