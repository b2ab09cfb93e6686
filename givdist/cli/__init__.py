"""Arguments in, calls to the public interface, text out."""
