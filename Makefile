PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint up check-image check-kubernetes check-install check-label-studio check-line check-triton

demo: .venv/.installed
	$(BIN)/streamalign demo

test: lint
	$(BIN)/pytest -n 2 --dist worksteal

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

up: deploy/.env
	docker compose -f deploy/compose.yaml $(if $(GPU),-f deploy/compose.gpu.yaml) up --build --detach
	@echo "Console: http://127.0.0.1:8000  Grafana: http://127.0.0.1:3000  Keys and passwords: deploy/.env"

check-image check-kubernetes check-install: check-%:
	$(PYTHON) -m deploy.checks.$* $(ARGS)

check-label-studio: .venv/.installed
	$(PYTHON) -m venv .venv/label-studio
	.venv/label-studio/bin/pip install --quiet label-studio
	.venv/label-studio/bin/python -m deploy.checks.label_studio $(BIN)/streamalign

check-line: .venv/.installed-dev
	$(BIN)/python -m bench.line.chain $(or $(PARTS),$(error give PARTS=a folder with train/good, test/good and test/defect))

check-triton: .venv/.installed-dev
	$(BIN)/pip install --quiet 'tritonclient[http]'
	$(BIN)/python -m bench.line.triton

deploy/.env:
	umask 077; $(PYTHON) -c "import secrets; [print(f'{name}={secrets.token_hex(24)}') for name in \
		('ADMIN_KEY', 'LEARN_KEY', 'PREDICT_KEY', 'REDIS_PASSWORD', 'GRAFANA_PASSWORD')]" > $@

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ .venv/.installed
