# Drive a random track from pixels, with the task's own actions. Made for `wm learn`.
# Needs the box2d extra.
method: agent
env: {id: CarRacing-v3, action_repeat: 4}
loop: {max_steps: 300000}
