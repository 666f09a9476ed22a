"""Steps in continuous time: each agent's next event, and the queue that takes them in order."""
