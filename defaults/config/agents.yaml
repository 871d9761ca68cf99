# Copy this folder, edit it, and point USE_CASE_CONFIGS_DIR at the copy. `andon check` validates it.
use_case_id: pipeline-defect-detection

analysis:
  # Weaker detections are left out of the analysis, of severity's count and of a ticket's total.
  min_confidence: 0.5
  # The most rows that `high_confidence` lists. Counts always cover every row.
  max_detections_per_run: 500

policy:
  defect_classes: [Rupture, Deformation, Disconnect, Obstacle]
  # These raise a run's severity.
  critical_classes: [Rupture, Disconnect]
  # These count towards neither severity, violations nor a ticket's total.
  non_actionable_classes: []
  # For the classes that policy_fallback.json has no threshold for.
  alert_threshold: 0.7

# A violation makes a ticket HIGH, unless a rule puts its class in another tier.
# ticketing:
#   priority_rules:
#     critical: { classes: [Rupture], confidence_threshold: 0.9 }
#     medium: [Deformation]
#     low: [Obstacle]

# An agent without code: in LLM mode it follows the [SENSOR_CORRELATION] section of the prompt file, and its output
# appears under `extra_agents`. A registry that is given is the whole registry, so it names the built-in agents too.
# agent_registry:
#   - { name: policy, module: src.agents.policy_agent }
#   - { name: analysis, module: src.agents.analysis_agent }
#   - { name: evidence, module: src.agents.evidence_agent }
#   - { name: ticketing, module: src.agents.ticketing_agent, depends_on: [policy, analysis] }
#   - name: sensor_correlation
#     module: src.agents.generic_prompt_agent
#     depends_on: [policy]
#     description: Names the sensor readings that would confirm a violation
