"""The app that gunicorn serves. Add your own routes to it."""

from flask import Flask

from webapp import Headwater

app = Flask(__name__)
Headwater(app)
