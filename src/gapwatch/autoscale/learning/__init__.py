"""The Commander and the Soldiers, which learn corrections to the rule.

commander, soldiers   what each sees, and what its actions do
networks, policy      their networks, and the controller made of both
envs, ppo             Gymnasium environments, and training in them
curriculum, trials    the six stages, and the held-out episodes that their gates judge
checkpoint            the stored form
"""
