"""The routes for graphs and jobs."""
