"""A comment as GitHub's Markdown library renders it, with raw HTML let through so that none can hide."""

from html.parser import HTMLParser

import cmarkgfm
from cmarkgfm.cmark import Options


class Rendered(HTMLParser):
    def __init__(self, markdown):
        super().__init__()
        self.tags, self.links, self.comments, self._open = [], [], [], []
        self.text = self.outside_code = ""
        options = Options.CMARK_OPT_UNSAFE | Options.CMARK_OPT_FOOTNOTES
        self.feed(cmarkgfm.github_flavored_markdown_to_html(markdown, options=options))
        self.close()

    def handle_starttag(self, tag, attributes):
        self._open.append(tag)
        self.outside_code += " "
        if tag != "code":
            self.tags.append(tag)
        if tag == "a":
            self.links.append(dict(attributes)["href"])

    def handle_endtag(self, tag):
        while self._open and self._open.pop() != tag:
            pass

    def handle_data(self, data):
        self.text += data
        if "code" not in self._open:
            self.outside_code += data

    def handle_comment(self, data):
        self.comments.append(data)
