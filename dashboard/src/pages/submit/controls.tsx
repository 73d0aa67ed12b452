import type { ComponentProps } from "react";
import { Field } from "../../ui/Field";
import { Input } from "../../ui/Input";
import { jsonFault, type Parameter } from "./parameters";

interface Controlled {
  value: string;
  onChange: (text: string) => void;
}

export function ParameterField({ parameter, value, onChange }: Controlled & { parameter: Parameter }) {
  const { name, kind, choices, required, hint, placeholder } = parameter;
  const shared = { label: name, hint, required, placeholder, value };
  if (kind === "json") return <JsonField {...shared} rows={3} onChange={onChange} />;
  if (kind !== "choice") {
    return (
      <Input
        {...shared}
        type={kind === "number" ? "number" : "text"}
        step="any"
        onChange={(event) => onChange(event.target.value)}
      />
    );
  }
  return (
    <Field label={name} hint={hint}>
      {(control) => (
        <select {...control} required={required} value={value} onChange={(event) => onChange(event.target.value)}>
          <option value="">{placeholder ?? "Choose"}</option>
          {choices.map((choice) => (
            <option key={choice} value={choice}>
              {String(JSON.parse(choice))}
            </option>
          ))}
        </select>
      )}
    </Field>
  );
}

type JsonProps = Controlled & { label: string; hint: string } & Omit<ComponentProps<"textarea">, keyof Controlled>;

/** Its form cannot be submitted while it holds anything but JSON. */
export function JsonField({ label, hint, value, onChange, ...rest }: JsonProps) {
  return (
    <Field label={label} hint={hint}>
      {(control) => (
        <textarea
          {...control}
          {...rest}
          ref={(element) => element?.setCustomValidity(jsonFault(value))}
          className="mono"
          autoCapitalize="off"
          spellCheck={false}
          value={value}
          onChange={(event) => onChange(event.target.value)}
        />
      )}
    </Field>
  );
}
