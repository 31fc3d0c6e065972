"""The server: its engine, tasks, HTTP routes, Ray Serve application and command line."""
