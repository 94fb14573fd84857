"""The pipeline that steps pass through, and the folder in which its results are kept."""
