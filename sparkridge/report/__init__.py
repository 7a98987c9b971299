"""What people read: terminal text, figures and the PDF."""
