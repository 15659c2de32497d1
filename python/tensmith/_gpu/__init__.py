"""What a model for a GPU needs of Python: its calls, their memory, and NVIDIA's libraries."""
