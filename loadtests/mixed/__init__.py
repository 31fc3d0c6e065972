"""Translation, chat and graphs together: a Locust scenario, and a search for capacity."""
