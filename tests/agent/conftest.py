import pytest
from support.agent_cell import AgentCell, make_environment


@pytest.fixture(scope="session")
def agent_environment(tmp_path_factory):
    return make_environment(tmp_path_factory.mktemp("agent"))


@pytest.fixture
def cell(agent_environment, tmp_path):
    return AgentCell(agent_environment, tmp_path)
