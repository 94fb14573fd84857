"""Show an audit, computing no statistics: `page.render` for HTML, `terminal.summary` for text."""
