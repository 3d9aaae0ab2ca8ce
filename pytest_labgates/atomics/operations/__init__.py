"""Watch a function's torch operations, and find those that do not repeat. These import torch."""
