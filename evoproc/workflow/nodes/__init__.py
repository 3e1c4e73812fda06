"""The SOE runtime, and the handlers of compiled and user-written nodes."""
