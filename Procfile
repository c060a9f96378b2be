release: python -m webapp migrate
web: gunicorn
