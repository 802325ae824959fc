"""From a shipped folder under load to the rate of requests that it can serve."""
