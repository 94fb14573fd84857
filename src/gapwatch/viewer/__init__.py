"""The page that `gapwatch view` serves.

server           who may ask, and for what
pages, trend     the regions of the page, as HTML
query            what the address bar says, and the rows that it picks
catalog          an audit, opened for browsing
search, worker   patterns, matched in a process that can be stopped
labels           the file that `verify --labels` reads
"""
