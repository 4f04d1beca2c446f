"""The one trainer that every architecture shares."""
