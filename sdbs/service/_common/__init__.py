"""What more than one of client, dispatcher and worker use."""
