"""`Pipeline`, whose stages run their calls as a pool does."""
