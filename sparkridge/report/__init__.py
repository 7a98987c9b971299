"""What people read: terminal text, notebook tables and figures."""
