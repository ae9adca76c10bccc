"""The bridge to DuckDB: its connection, its syntax trees and its types."""
