"""The limiter in web applications and HTTP clients. Each module imports only the framework that it serves."""
