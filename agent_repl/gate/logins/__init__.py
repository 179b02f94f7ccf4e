"""Completes log-ins to database and mail servers, for clients that hold only a stand-in."""
