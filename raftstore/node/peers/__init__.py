"""How nodes reach each other: addresses, mutual-TLS links, frames, and questions outside consensus."""
