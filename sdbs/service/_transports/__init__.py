"""How the service's processes are started and reach each other, locally or on Ray."""
