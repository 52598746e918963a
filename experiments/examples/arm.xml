<mujoco model="arm">
  <option timestep="0.01" integrator="implicitfast"/>
  <default>
    <joint axis="0 0 1" damping="0.2" armature="0.01"/>
    <geom type="capsule" size="0.015" rgba="0.2 0.4 0.9 1" contype="0" conaffinity="0"/>
    <motor ctrlrange="-1 1"/>
  </default>
  <worldbody>
    <light pos="0 0 2"/>
    <camera name="above" pos="0 0 1.2"/>
    <geom type="plane" pos="0 0 -0.03" size="1 1 0.1" rgba="0.8 0.8 0.8 1"/>
    <body name="goal" mocap="true">
      <geom type="sphere" size="0.03" rgba="0.2 0.8 0.3 1"/>
    </body>
    <body name="upper_arm">
      <joint name="shoulder"/>
      <geom fromto="0 0 0 0.2 0 0"/>
      <body name="forearm" pos="0.2 0 0">
        <joint name="elbow" range="-150 150"/>
        <geom fromto="0 0 0 0.2 0 0"/>
        <body name="load" pos="0.2 0 0">
          <geom type="sphere" size="0.02" rgba="0.9 0.3 0.2 1"/>
          <site name="hand"/>
        </body>
      </body>
    </body>
  </worldbody>
  <actuator>
    <motor joint="shoulder"/>
    <motor joint="elbow"/>
  </actuator>
</mujoco>
