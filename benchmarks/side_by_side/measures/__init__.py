"""Each measure runs its contenders in turn, and yields `(what, contender, figure)`."""

from side_by_side.measures import agent, camera, deployed, rounds, simulation, travel

MEASURES = {
    "size": agent.size,
    "round": rounds.round_,
    "night": travel.night,
    "camera": camera.camera,
    "answers": agent.answers,
    "agent": agent.agent,
    "exchange": rounds.exchange,
    "simulate": simulation.simulate,
    "thousand": simulation.thousand,
    "deployed": deployed.deployed,
}
