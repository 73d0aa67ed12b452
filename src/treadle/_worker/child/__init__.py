"""What runs in a child: `runner` takes commands, `slots` runs each `attempt`, and `reporter` sends the results."""
