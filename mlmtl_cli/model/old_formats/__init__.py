"""What only the model files of earlier formats need."""
