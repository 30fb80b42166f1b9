"""The text of PDFs, office documents and ZIP archives. `reader` is the entry point."""
