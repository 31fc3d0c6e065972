"""What a model can be asked to do. A task turns a request into engine calls and a result."""
